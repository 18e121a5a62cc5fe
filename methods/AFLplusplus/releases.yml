- cli_version: 1.0.0
  md5: 08b1804b499e256d274f9355960a90eb
  program: AFLplusplus.py
  kind: augmentation
  summary: afl-fuzz -C on a build of its own (needs AFL++ and python3)
  build:
    CC: afl-clang-fast
    CXX: afl-clang-fast++
