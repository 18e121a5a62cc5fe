- cli_version: 1.0.0
  md5: 257114610b9417c977bc93ae023f3955
  program: DStar.py
  summary: the D* formula over the code that each input runs (needs python3)
  spectrum: true
