- cli_version: 1.0.0
  md5: 08b1804b499e256d274f9355960a90eb
  program: tool.py
  summary: a tool
  mode: mine_and_detect
  output: sarif
  postprocess: after.py
  spectrum: true
  timeout: 60
  build: {CC: clang, CFLAGS: -O1}
- {cli_version: 1, md5: "0", tag: fuzzer, kind: augmentation}
- cli_version: 0.0.13
  md5: 0
  tag: Old
  java_options: [-Xmx1G]
  url: none
