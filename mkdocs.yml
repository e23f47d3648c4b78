site_name: econjax
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            inherited_members: true
            heading_level: 3
            docstring_options:
              warnings: false
nav:
  - index.md
  - Models: [writing.md, timing.md, models.md, switching.md]
  - Solving: [methods.md, accuracy.md, errors.md]
  - Using a solution: [people.md, calibration.md, data.md, equilibrium.md, plots.md, saving.md]
  - Speed: [benchmarks.md, kernels.md, devices.md]
  - Reference: [api.md, architecture.md]
