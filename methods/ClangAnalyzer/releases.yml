- cli_version: 1.0.0
  md5: c2e0fc807247d9ebdd1ed55e36c8032d
  program: ClangAnalyzer.py
  summary: the warnings of clang --analyze (needs clang and python3)
  mode: mine_and_detect
  output: sarif
