#!/usr/bin/env bash
# Installs the output of `cargo package` and removes it. Then a user without privileges, with an
# empty home and no cache, has the binary fetch, build and explain a bundled bug.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"

cargo package --locked --quiet --no-verify --allow-dirty
crate=target/package/rcabench-$(cargo pkgid | sed 's/.*[#@]//').crate
if [ "$(stat -c %s "$crate")" -gt 10000000 ]; then
  echo "$crate is larger than crates.io allows" >&2
  exit 1
fi
mkdir "$work/source" "$work/home"
# New times, or cargo could take an earlier build for this one.
tar -x --touch --strip-components 1 -f "$crate" -C "$work/source"
for embedded in harness methods scenarios targets; do
  diff <(git ls-files -co --exclude-standard "$embedded" | sort) \
    <(cd "$work/source" && find "$embedded" -type f | sort)
done

# The debug profile reuses the tests' dependencies. Settings of its own keep this build of
# rcabench apart from the checkout's.
CARGO_INCREMENTAL=0 cargo install --locked --quiet --debug --path "$work/source" --root "$work" \
  --target-dir "$PWD/target" --config profile.dev.package.rcabench.debug=false \
  --config profile.dev.package.rcabench.codegen-units=32
rm -rf "$work/source"

as_user=()
if [ "$(id -u)" = 0 ]; then
  as_user=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
  chown nobody "$work/home"
fi
kept=()
for name in {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY SSL_CERT_{FILE,DIR}; do
  [ -z "${!name-}" ] || kept+=("$name=${!name}")
done
stranger() {
  (cd "$work/home" &&
    "${as_user[@]}" env -i HOME="$work/home" PATH="$work/bin:/usr/bin:/bin" "${kept[@]}" "$@")
}

stranger rcabench doctor
stranger rcabench scenario new suite
stranger rcabench method check DStar
stranger rcabench explain --target lua_cve-2019-6706 --execs 2000 --rng-seed 1 --jobs 1 --top 3 |
  tee "$work/explanation"
grep -q '^Crash: heap-use-after-free at lapi.c:1294' "$work/explanation"
grep -q '^Known root cause: rank [0-9]' "$work/explanation"
