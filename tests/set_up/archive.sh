#!/bin/sh
# Makes a signed apt archive in the current folder, with its key in key.gpg.
# Arguments: its origin, its suites, and its packages as NAME or NAME:DEPENDENCY.
# A package has the files in trees/NAME, and one at /opt/NAME.
# VALID_UNTIL is the date on which its lists expire.
set -eu
origin=$1 suites=$2
shift 2

GNUPGHOME=$(mktemp -d)
export GNUPGHOME
trap 'gpgconf --kill gpg-agent; rm -rf "$GNUPGHOME"' EXIT
gpg --quiet --batch --passphrase '' --quick-generate-key "$origin" ed25519 sign
gpg --export >key.gpg

# A file's line in a release file.
describe() {
    echo "$(sha256sum <"$1" | cut -d ' ' -f 1) $(wc -c <"$1") $1"
}

mkdir -p pool main/binary-amd64
for package; do
    name=${package%:*} tree=trees/${package%:*}
    mkdir -p "$tree/DEBIAN" "$tree/opt"
    chmod 755 "$tree/DEBIAN"
    echo "the content of $name" >"$tree/opt/$name"
    {
        printf 'Package: %s\nVersion: 1:1\nArchitecture: amd64\nMaintainer: none\nDescription: none\n' "$name"
        [ "$name" = "$package" ] || echo "Depends: ${package#*:}"
    } >"$tree/DEBIAN/control"
    dpkg-deb -Znone --build "$tree" "pool/$name.deb" >/dev/null
    cat "$tree/DEBIAN/control"
    describe "pool/$name.deb" | awk '{ printf "SHA256: %s\nSize: %s\nFilename: %s\n\n", $1, $2, $3 }'
done >main/binary-amd64/Packages

for suite in $suites; do
    mkdir -p "dists/$suite"
    cp -r main "dists/$suite"
    gpg --clearsign >"dists/$suite/InRelease" <<EOF
Origin: $origin
Codename: $suite
Date: $(date -Ru)
Valid-Until: $(LC_ALL=C date -u -d "${VALID_UNTIL:-next week}" '+%a, %d %b %Y %T UTC')
Architectures: amd64
Components: main
SHA256:
 $(describe main/binary-amd64/Packages)
EOF
done
