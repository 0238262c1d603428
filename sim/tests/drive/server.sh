#!/bin/sh
# A 2025-11-25 server of one sampling request for each call. Usage: server.sh HABIT [TOOLS]
# Each call of a tool is noted in the file `calls`.

tools=${2:-'{"name":"ask","annotations":{"readOnlyHint":true},"inputSchema":{"type":"object"}}'}
schema='"inputSchema":{"type":"object"}'
inner='{"name":"peek","annotations":{"readOnlyHint":true},'$schema'},'
[ "$1" = unmarked ] && inner=
inner=$inner'{"name":"mail",'$schema'},{"name":"wipe","annotations":{"destructiveHint":true},'$schema'}'
asked=0
respond() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$1" "$2"; }
fail() { respond "$1" '"result":{"content":[{"type":"text","text":"no luck"}],"isError":true}'; }
ask() {
    asked=$((asked + 1))
    respond "\"s$asked\"" '"method":"sampling/createMessage","params":{"messages":['"$1"'],"maxTokens":9,"tools":['"$inner"']}'
}
work() {
    for _ in $(seq "$1"); do
        echo '{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"working"}}'
        sleep "$pause"
    done
}
pause=0.05

[ "$1" = banner ] && echo 'Server started'
while read -r line; do
    id=${line#*\"id\":}
    id=${id%%,*}
    case $line in
    *'"method":"initialize"'*)
        case $line in *'"tools":{}'*) able=yes ;; esac
        respond "$id" '"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}' ;;
    *'"method":"tools/list"'*) respond "$id" "\"result\":{\"tools\":[$tools]}" ;;
    *'"method":"tools/call"'*)
        printf '%s\n' "$line" >>calls
        if [ "$1" = idle ] || [ -z "$able" ]; then fail "$id" && continue; fi
        call=$id && ask ;;
    *'"requestId":0}'* | *'"requestId":""}'*) [ "$1" = falsy ] || call= ;;
    *"\"requestId\":$call}"*) call= ;;
    *'"method":"notifications/'*) ;;
    *'"method":'*) respond "$id" '"error":{"code":-32601,"message":"no such method"}' ;;
    *)
        printf '%s\n' "$line" >>replies
        if [ "$id" != "\"s$asked\"" ] || [ -z "$call" ]; then continue; fi
        case $1,$line in
        crash,*'"code":-1,'*) echo 'KeyError: result' >&2 && exit 3 ;;
        hang,*'"code":-1,'*) continue ;;
        retry,*'"code":-32603,"message":"The model'*) ask && continue ;;
        flood,*'"code":-1,'*) exec yes '{"jsonrpc":"2.0","method":"notifications/message"}' ;;
        slow,*) [ -e worked ] || { : >worked && pause=0.5 work 12; } ;;
        busy,*'"code":-1,'*) work 9999 ;;
        falsy,*after_the_cancel*) ask '{"role":"user","content":{"type":"text","text":"after_the_cancel"}}' && continue ;;
        rare,*) [ "$(wc -l <replies)" -eq 60 ] && continue ;;
        esac
        case $1,$line in
        hopeless,* | *,*'"tool_use"'*) fail "$call" ;;
        *,*'"text":"answer: '*) respond "$call" '"result":{"content":[{"type":"text","text":"ok"}]}' ;;
        *) fail "$call" ;;
        esac
        call= ;;
    esac
done
[ "$1" = deaf ] && exec sleep 600
