"""The public functions and classes, which `detmap` exports."""
