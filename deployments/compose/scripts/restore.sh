#!/bin/sh
# restore.sh NAME: puts a backup in place of both databases and Gitea's files.
set -eu

fail() { echo "$1" >&2 && exit 1; }

backup=$BACKUPS/${1:-}
[ -f "$backup/checksums" ] || fail "Name one of these backups: $(ls "$BACKUPS" | xargs)"
(cd "$backup" && sha256sum -c checksums >/dev/null) || fail "$1 is damaged. Nothing was changed."
[ "$(cat "$backup/version")" = 1 ] || fail "$1 has a format that this script does not know."

users=$(psql -At postgres -c "SELECT count(*) FROM pg_stat_activity
    WHERE datname IN ('gitea', 'prefect') AND backend_type = 'client backend'")
[ "$users" = 0 ] || fail "The databases are in use. Run 'docker compose stop' first."

# A restore that died half-way may have left a database missing.
for database in gitea prefect; do
    psql -At postgres -c "SELECT datname FROM pg_database" | grep -qx "$database" ||
        createdb "$database"
done
present=$(BACKUP_KEEP=0 sh "$(dirname "$0")/backup.sh")
echo "The state before this restore is saved as $present."

for database in gitea prefect; do
    dropdb "$database"
    createdb "$database"
    pg_restore --no-owner --single-transaction --dbname "$database" "$backup/$database.dump"
done
find "$STATE/data" "$STATE/config" -mindepth 1 -delete
tar -xzpf "$backup/files.tar.gz" --numeric-owner -C "$STATE"
echo "Restored $1."
