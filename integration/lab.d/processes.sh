# shellcheck shell=bash
# The lab's own processes. Each command line is kept, so that tests can stop and start it.

# launch NAME NODE CMD...
launch() {
  printf '%s\0' "${@:2}" >"$LAB_DIR/processes/$1.command"
  start_process "$1"
}

list_processes() { basename --suffix .command "$LAB_DIR"/processes/*.command; }

require_process() {
  [ -e "$LAB_DIR/processes/$1.command" ] || die "there is no process '$1', only: $(list_processes | xargs)"
}

is_running() { kill -0 "$(cat "$LAB_DIR/processes/$1.pid" 2>/dev/null)" 2>/dev/null; }

has_ended() { ! is_running "$1"; }

require_all_running() {
  local file name
  for file in "$LAB_DIR"/processes/*.pid; do
    name=$(basename "$file" .pid)
    [ ! -s "$file" ] || is_running "$name" || die "$name ended: $(tail -n 3 "$LAB_DIR/log/$name.log")"
  done
}

# What outlives its caller must not hold on to the caller's locks and pipes. Call it in a subshell.
close_inherited_descriptors() {
  local descriptor
  for descriptor in /proc/"$BASHPID"/fd/*; do
    descriptor=${descriptor##*/}
    ((descriptor <= 2)) || exec {descriptor}>&-
  done
}

start_process() {
  local command
  require_process "$1"
  has_ended "$1" || return 0
  mapfile -d '' command <"$LAB_DIR/processes/$1.command"
  (
    cd /
    close_inherited_descriptors
    exec_on "${command[0]}" setsid "${command[@]:1}" </dev/null >>"$LAB_DIR/log/$1.log" 2>&1 &
    echo $! >"$LAB_DIR/processes/$1.pid"
  )
}

stop_process() {
  require_process "$1"
  has_ended "$1" || kill -s "${2:-KILL}" "$(<"$LAB_DIR/processes/$1.pid")"
  await "$1 to end" has_ended "$1"
  rm -f "$LAB_DIR/processes/$1.pid"
}
