#!/bin/sh
# Runs backup.sh on BACKUP_SCHEDULE, with its output in the container's log.
set -eu
echo "$BACKUP_SCHEDULE sh /scripts/backup.sh >/proc/$$/fd/1 2>&1" | crontab -
exec crond -f -d 8
