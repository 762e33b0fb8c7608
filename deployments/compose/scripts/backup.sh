#!/bin/sh
# Saves both databases and Gitea's files in a new folder of $BACKUPS, and prints its name.
set -eu
umask 077

work=$(mktemp -d "$BACKUPS/.unfinished-XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
cd "$work"

# The databases go first, so that every commit that they name is in the repositories.
for database in gitea prefect; do
    pg_dump --format custom --file "$database.dump" "$database"
done

# tar fails if a push changes a file under it. Gitea rebuilds the folders that are left out.
files() {
    tar -czf files.tar.gz -C "$STATE" \
        --exclude data/queues --exclude data/indexers --exclude data/tmp data config
}
files || files || files

echo 1 >version
sha256sum version gitea.dump prefect.dump files.tar.gz >checksums
until name=$(date -u +%Y-%m-%dT%H%M%SZ) && [ ! -e "$BACKUPS/$name" ]; do sleep 1; done
cd "$BACKUPS"
mv "$work" "$name"

if [ "$BACKUP_KEEP" -gt 0 ]; then
    printf '%s\n' ????-??-??T??????Z | sort -r | tail -n "+$((BACKUP_KEEP + 1))" | xargs rm -rf
fi
echo "$name"
