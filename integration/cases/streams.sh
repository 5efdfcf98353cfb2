# shellcheck shell=bash
# exec, attach, logs and port-forward, as kubectl users rely on them.

case_stdin_ends_and_exit_code_returns() {
  pod p 'sleep 600'
  for websockets in true false; do
    export KUBECTL_REMOTE_COMMAND_WEBSOCKETS=$websockets
    is 10000000 "$(head -c 10000000 /dev/zero | k exec -i p -- wc -c)"
    code=0; k exec p -- sh -c 'echo out; echo err >&2; exit 7' >out 2>err || code=$?
    is '7 out err' "$code $(cat out) $(head -n 1 err)"
  done
}

case_cp_round_trip() {
  pod p 'sleep 600'
  head -c 30000000 /dev/urandom >sent
  k cp sent p:/tmp/file; k cp p:/tmp/file back
  cmp sent back
}

case_log_options() {
  pod p 'seq 1 5; sleep 600' \
    '{"initContainers":[{"name":"setup","image":"'"$IMAGE"'","command":["echo","prepared"]}]}'
  soon 5 k logs p -c p --tail 1
  is prepared "$(k logs p -c setup)"
  is 1 "$(k logs p -c p --limit-bytes 2)"
  soon '' k logs p -c p --since 1s
  k logs p -c p --timestamps --tail 1 | grep -E '^[0-9]{4}-.*Z 5$'
}

case_followed_log_is_prompt_and_ends() {
  pod p 'echo a; until [ -e /tmp/go ]; do sleep 0.2; done; echo b'
  k logs -f p >log & follower=$!
  soon a cat log
  k exec p -- touch /tmp/go || true
  wait $follower
  is 'a b' "$(xargs <log)"
}

case_attach_carries_stdin() {
  # shellcheck disable=SC2016 # The pod's shell expands it.
  pod p 'read word; echo "got $word"; sleep 2' '{"containers":[{"name":"p","stdin":true}]}'
  # The runtime ends an attach when its input closes, so that stays open until the answer has come.
  # shellcheck disable=SC2094 # The reader waits for the writer.
  k attach -qi p >answer < <(echo ping; soon 'got ping' cat answer)
  is 'got ping' "$(cat answer)"
}

case_port_forward_serves_parallel_connections() {
  web w
  for websockets in true false; do
    KUBECTL_PORT_FORWARD_WEBSOCKETS=$websockets kubectl -n "$NS" port-forward pod/w :8080 >"$websockets" &
    soon 1 grep -c 'from 127' "$websockets"
    port=$(sed -n 's/.*127.0.0.1:\([0-9]*\).*/\1/p' "$websockets")
    is 40 "$(seq 40 | xargs -P 8 -I{} curl -sm 20 "127.0.0.1:$port" | grep -cx w)"
  done
}

case_debug_container() {
  pod p 'sleep 600'
  k debug p --image "$IMAGE" --container probe -- sh -c 'echo probing; sleep 600'
  soon probing k logs p -c probe
}
