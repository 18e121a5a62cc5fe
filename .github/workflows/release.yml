name: Release
on:
  push:
    tags: ['v*']
permissions:
  contents: write
jobs:
  binary:
    # The binary needs a C library as new as the one that it was built with.
    runs-on: ubuntu-22.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build
        run: |
          rustup update stable --no-self-update
          cargo +stable build --release --locked --bin rcabench
      - name: Check the version and the machine
        run: |
          test "$(target/release/rcabench --version)" = "rcabench ${GITHUB_REF_NAME#v}"
          target/release/rcabench doctor
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          name="rcabench-$GITHUB_REF_NAME-x86_64-linux"
          mkdir "$name"
          cp target/release/rcabench LICENSE README.md CHANGELOG.md "$name"
          tar czf "$name.tar.gz" "$name"
          sha256sum "$name.tar.gz" > "$name.tar.gz.sha256"
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes 'See CHANGELOG.md.' "$name".tar.gz*
