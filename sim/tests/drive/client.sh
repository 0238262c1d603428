#!/bin/sh
# A client that samples whatever it is sent. Usage: client.sh SERVER HABIT

pipe=$(mktemp -u ./pipe.XXXXXX) && mkfifo "$pipe" || exit
sampling='{"sampling":{"tools":{}}}'
[ "$2" = no-tools ] && sampling='{"sampling":{}}'
answer='{"role":"assistant","model":"m","content":{"type":"text","text":"5"}}'
send() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$1" "$2"; }

session() {
    send 1 '"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":'"$sampling"'}'
    read -r line
    send 2 '"method":"tools/call","params":{"name":"run_loop"}'
    while read -r line; do
        id=${line#*\"id\":}
        case $1,$line in
        picky,*'"isError":true'*) send "${id%%,*}" '"error":{"code":-32602,"message":"a call failed"}' ;;
        wary,*'"isError":true'*) send "${id%%,*}" '"error":{"code":-1,"message":"denied"}' ;;
        *) send "${id%%,*}" "\"result\":$answer" ;;
        esac
    done
}

stateless() {
    id=1 retry=
    meta='{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":'$sampling'}'
    while send $id '"method":"tools/call","params":{"name":"run_loop",'"$retry"'"_meta":'"$meta}" && read -r line; do
        case $line in *'"error":{"code":-32601'*) exit 1 ;; esac
        id=$((id + 1)) retry='"inputResponses":{"sample":'$answer'},' state=
        case $1,$line in
        forgetful,*) ;;
        *requestState*) state=${line#*\"requestState\":} && retry=$retry'"requestState":'${state%??}, ;;
        esac
        case $1,$line in *inputRequests*) ;; hasty,*) retry= ;; esac
    done
}

# shellcheck disable=SC2094 # the pipe closes the circle
"$1" <"$pipe" | case $2 in forgetful | hasty | patient) stateless "$2" ;; *) session "$2" ;; esac >"$pipe"
