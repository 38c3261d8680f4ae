#!/bin/sh
# Starts Redis with the password in REDISCLI_AUTH, which stays off the command line.

# The other services get the password inside a URL, and Compose cannot percent-encode it.
case $REDISCLI_AUTH in
"" | *[!A-Za-z0-9._~-]*)
    echo "REDIS_PASSWORD may hold only ASCII letters, digits and . _ ~ -: change it in .env" >&2
    exit 2
    ;;
esac

exec redis-server - "$@" <<END
requirepass $REDISCLI_AUTH
appendonly yes
maxmemory-policy noeviction
save ""
END
