#!/bin/bash
# ask.sh KIND FILE QUESTION [MM_PROCESSOR_KWARGS]
# Sends a file to a running server, and prints the answer. KIND is image, audio or video.
# SAMEWISE_URL names the server.
set -euo pipefail
kind=$1 file=$2 question=$3 options=${4:-'{}'}
[ -r "$file" ] || { echo "cannot read $file" >&2; exit 1; }

question=${question//\\/\\\\}
question=${question//\"/\\\"}
{
    printf '{"max_tokens": 100, "mm_processor_kwargs": %s,\n' "$options"
    printf ' "messages": [{"role": "user", "content": [\n'
    printf '  {"type": "%s_url", "%s_url": {"url": "data:;base64,' "$kind" "$kind"
    base64 -w 0 <"$file"
    printf '"}},\n  {"type": "text", "text": "%s"}]}]}\n' "$question"
} | curl -sS --fail-with-body "${SAMEWISE_URL:-http://127.0.0.1:8000}/v1/chat/completions" \
    -H 'Content-Type: application/json' --data-binary @-
echo
