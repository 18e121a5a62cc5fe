name: Fuzz findings
on: [pull_request]
permissions:
  contents: read
jobs:
  triage:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install rcabench
        env:
          SOURCE: ${{ vars.RCABENCH_REPOSITORY }}
        run: cargo install --locked --git "$SOURCE" rcabench
      - name: Build
        run: clang -g -O1 -fsanitize=address,fuzzer -o fuzzer fuzz/target.c src/*.c
      - name: Fuzz for five minutes
        run: |
          mkdir findings
          ./fuzzer -fork=2 -ignore_crashes=1 -max_total_time=300 -artifact_prefix=findings/ fuzz/corpus || true
      - name: Fail on findings that are not in the baseline
        if: hashFiles('findings/*') != ''
        run: >-
          rcabench triage findings --baseline fuzz/known.json --time 120 --out triaged
          --format markdown -- ./fuzzer >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: triaged
          path: triaged
