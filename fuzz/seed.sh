#!/bin/sh
# Makes a first corpus out of the recordings, in the forms that proxy/src/fuzzing.rs reads.
set -eu
cd "$(dirname "$0")"
mkdir -p corpus/parsers corpus/splitters corpus/sniff

body() { LC_ALL=C sed '1,/^\r$/d' "$1"; }

for request in ../tests/wire/*.request.http; do
    name=$(basename "$request" .request.http)
    response=../tests/wire/$name.response.http
    step=1
    if grep -aqi '^content-type: text/event-stream' "$response"; then
        step=2
        { printf '\377\7'; body "$response"; } >"corpus/splitters/$name"
    fi
    { printf 0; cat "$request"; printf '\0%s' "$step"; body "$response"; } >"corpus/parsers/$name"
    head -c 64 "$request" >"corpus/sniff/$name"
done

# No recording has Gemini.
printf '0POST /models/m:streamGenerateContent HTTP/1.1\r\n\r\n{"contents":[]}\0003%s%s' \
    '[{"candidates":[{"content":{"parts":[{"text":"a"},{"functionCall":{"name":"f","args":{}}}]},' \
    '"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":1,"thoughtsTokenCount":2}}]' |
    tee corpus/splitters/gemini >corpus/parsers/gemini

# Nor TLS: this is the shortest ClientHello that names a host.
{
    printf '\26\3\1\0\71\1\0\0\65\3\3%032d' 0
    printf '\0\0\2\23\1\1\0\0\12\0\0\0\6\0\4\0\0\1a'
} >corpus/sniff/hello

printf '2;a=b\r\nab\r\n0\r\nx: 1\r\n\r\nGET' >corpus/sniff/chunked
