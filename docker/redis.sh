#!/bin/sh
# Starts Redis with the password in REDISCLI_AUTH, which stays off the command line.

# The other services get the password inside a URL, and Compose cannot percent-encode it.
case $REDISCLI_AUTH in
"" | *[!A-Za-z0-9._~-]*)
    echo "REDIS_PASSWORD may hold only ASCII letters, digits and . _ ~ -: change it in .env" >&2
    exit 2
    ;;
esac

# Redis would take a bare number for bytes, and 0 for no limit.
if ! printf %s "$REDIS_MEMORY" | grep -Eiqzx '[1-9][0-9]{0,5}[mg]b?'; then
    echo "TOKENQ_REDIS_MEMORY must be a size such as 512mb or 4gb: change it in .env" >&2
    exit 2
fi

exec redis-server - "$@" <<END
requirepass $REDISCLI_AUTH
appendonly yes
maxmemory $REDIS_MEMORY
maxmemory-policy noeviction
lazyfree-lazy-expire yes
save ""
END
