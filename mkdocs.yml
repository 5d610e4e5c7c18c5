site_name: detmap
site_description: Exact, fast mAP for object detection, from the files you have.
use_directory_urls: false  # so that the site also opens from a folder
extra_css: [site.css]
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/

theme:
  name: material
  font: false  # nothing is fetched from another host
  features: [navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: indigo}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: indigo}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true, toc_depth: 3}

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Recipes: recipes.md
  - Jobs:
      - Score a model: eval.md
      - Score a model's own output: own-output.md
      - Check the input: warnings.md
      - Choose what counts: options.md
      - Find where mAP is lost: errors.md
      - List every match: matches.md
      - Find wrong labels: audit.md
      - Choose a confidence: thresholds.md
      - Compare models: compare.md
      - Measure agreement: agree.md
      - Make a table for a paper: table.md
      - Check before an upload: submission.md
      - Videos, copies and tiles: units.md
      - Score a tracker: tracking.md
      - Share a report: report.md
      - Explain a disagreement: explain.md
      - Convert files: convert.md
      - Score while training: training.md
      - Replace another library: migration.md
      - Score on a cluster: cluster.md
  - Reference:
      - Formats: formats.md
      - Pairing the two sides: joining.md
      - Geometries: geometries.md
      - Protocols: protocols.md
      - Driving, crowds and drones: driving.md
      - Faces, pedestrians and poses: people.md
      - Other metrics: metrics.md
      - Commands: commands.md
      - Python API: api.md
      - Limits: limits.md
  - The project:
      - Changelog: CHANGELOG.md
      - Benchmarks: benchmarks.md
      - Platforms: platforms.md
      - Architecture: architecture.md
