#!/usr/bin/env bash
# Builds the Python wheel into dist/, for x86-64 Linux with glibc 2.17 or later, and checks it.
#
# It needs Rust, and micromamba or conda. The C compiler, the C library and LLVM come from conda-forge, since a wheel
# that is linked with this machine's would need a system as new as this one.
set -euo pipefail
source "$(dirname "$0")/environment.sh"

tag=manylinux_2_17_x86_64 largest=50000000
fail() { echo "wheel: $*" >&2 && exit 1; }

[[ $(uname -sm) == "Linux x86_64" ]] || fail 'this needs x86-64 Linux; elsewhere, use `pip wheel .`'
scripts/setup.sh wheel
CARGO=$(command -v "$cargo")
toolchain=$tools/manylinux/bin/x86_64-conda-linux-gnu python=$tools/packaging/bin/python
build=$target/wheel link=$target/wheel/link

# LLVM asks for these libraries by name, and the linker looks in this folder first. Three are empty: nothing that
# einsmith uses calls libffi or libxml2, and the zstd-sys crate has zstd.
mkdir -p "$link"
ln -sf "$("$toolchain-gcc" -print-file-name=libstdc++.a)" "$tools/manylinux/lib/libz.a" "$link"
for name in ffi xml2 zstd; do echo '!<arch>' >"$link/lib$name.a"; done
# This is GCC's own rule for linking. conda-forge's would make the wheel look for libraries in .tools/.
"$toolchain-gcc" -dumpspecs | sed -n '/^\*link_command:/,$p' >"$link/specs"
printf '#!/usr/bin/env bash\nexec %q -specs=%q -L%q "$@"\n' "$toolchain-gcc" "$link/specs" "$link" >"$link/cc"
chmod +x "$link/cc"

export CARGO CARGO_TARGET_DIR=$build CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=$link/cc
export LLVM_SYS_221_PREFIX=$tools/manylinux CC=$toolchain-gcc AR=$toolchain-ar PATH=$tools/packaging/bin:$PATH
# These replace the caller's flags, which could tie the wheel to this processor.
export CARGO_ENCODED_RUSTFLAGS=--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo CFLAGS=
export MATURIN_NO_MISSING_BUILD_BACKEND_WARNING=1

"$python" -B bindings/python/backend/notices.py
rm -rf "$build"/{out,unpacked}
maturin build --release --interpreter "$python" --compatibility "${tag%_x86_64}" --auditwheel check \
    --compression-level 9 --out "$build/out"
wheel=$(echo "$build"/out/*.whl)

audit=$(auditwheel show "$wheel" | tr '\n' ' ')
[[ $audit == *"consistent with the following platform tag: \"$tag\""* ]] || fail "it is not $tag: $audit"
bytes=$(stat --format %s "$wheel")
((bytes < largest)) || fail "it has $bytes bytes, and may have $largest"

"$python" -m zipfile --extract "$wheel" "$build/unpacked"
# auditwheel reads only the versions of symbols. A function that no library here defines has none.
undefined=$("$toolchain-nm" --dynamic "$build"/unpacked/einsmith/*.so | awk '$1 == "U" && $2 !~ /@|^_?Py/ { print $2 }')
[[ -z $undefined ]] || fail "neither glibc 2.17 nor the wheel defines:" $undefined

notices=$(echo "$build"/unpacked/*.dist-info/licenses/THIRD-PARTY-NOTICES.txt)
crates=$("$cargo" tree --locked --package einsmith-python --features extension --edges no-dev --prefix none |
    awk '$1 !~ /^einsmith/ { print $1, substr($2, 2) }' | sort -u)
while read -r part; do
    grep --quiet --fixed-strings "* $part (" "$notices" || fail "it has no licence notice for $part"
done <<<"LLVM"$'\n'"$crates"

mkdir -p dist
rm -f dist/*.whl
cp "$wheel" dist
rm -r "$build/unpacked"
echo "dist/${wheel##*/}: $tag, $bytes bytes, with the notices of LLVM and $(wc -l <<<"$crates") crates"
