#!/bin/sh
# Unpacks the distribution's PgBouncer into the directory $1, without root. $1/run then starts it.
set -eu
mkdir -p "$1/lists/partial"
cd "$1"
apt="apt-get -qq -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD -o APT::Sandbox::User=$(id -un)"
$apt update
libraries=$(apt-cache -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" depends pgbouncer |
    grep -oE 'lib(c-?ares|event)[^ >]*')
$apt download pgbouncer $libraries
for package in *.deb; do dpkg -x "$package" root; done
rm -rf lists ./*.deb ./*.bin
cat > run <<'SCRIPT'
#!/bin/sh
root=$(dirname "$0")/root
LD_LIBRARY_PATH=$(echo "$root"/usr/lib/*-linux-*) exec "$root/usr/sbin/pgbouncer" "$@"
SCRIPT
chmod +x run
