- cli_version: 1.0.0
  md5: 96882aa26b9c4d6d90d73c165b0cd377
  program: DStar.py
  summary: the D* formula over the lines that each input runs (needs python3)
  spectrum: true
