#!/bin/sh
# Starts Gitea. The first time, it makes the first user and the bot, and a token for each.
set -eu

gitea() { command gitea --config "$GITEA_APP_INI" "$@"; }

# account FILE NAME SCOPES OPTION...: a start that died half-way is finished by the next one.
account() {
    file=$TOKENS/$1 name=$2 scopes=$3
    shift 3
    [ -s "$file" ] && return
    if ! gitea admin user list | awk '{ print $2 }' | grep -qixF -- "$name"; then
        gitea admin user create --username "$name" --must-change-password=false "$@" >/dev/null
    fi
    made=$(gitea admin user generate-access-token --raw \
        --username "$name" --scopes "$scopes" --token-name "stack-$(date +%s)-$$")
    (umask 077 && printf '%s\n' "$made" | tail -n 1 >"$file.new")
    mv "$file.new" "$file"
    echo "Made a token for $name."
}

mkdir -p "$TOKENS"
gitea migrate
account admin "$ADMIN_NAME" write:organization,write:repository,write:issue,read:user \
    --admin --email "$ADMIN_EMAIL" --password "$ADMIN_PASSWORD"
if [ -z "$BOT_TOKEN" ]; then
    account bot "$BOT_NAME" write:repository,write:issue,read:user \
        --email "$BOT_NAME@noreply.localhost" --random-password --random-password-length 32
fi
unset ADMIN_PASSWORD BOT_TOKEN
exec gitea --config "$GITEA_APP_INI" web
