"""What every layer needs: exceptions, validation, progress, output and rates."""
