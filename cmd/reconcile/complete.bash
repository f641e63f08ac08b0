# Completion of reconcile for bash. Nothing that was typed is evaluated.
_reconcile() {
  local line=${COMP_LINE:0:COMP_POINT} current= offer words
  read -ra words <<<"$line"
  if [[ $line != *[[:space:]] ]]; then
    current=${words[${#words[@]}-1]}
    unset "words[${#words[@]}-1]"
  fi
  if [[ $current == -* ]]; then
    words+=("$current")
  elif [[ ${words[${#words[@]}-1]} == -* ]]; then
    words+=("") # the flag before is whole
  fi
  COMPREPLY=()
  while IFS=: read -r offer _; do
    if [[ $offer == "$current"* ]]; then
      COMPREPLY+=("$offer")
    fi
  done < <("${words[@]/#\~\//$HOME/}" --generate-shell-completion 2>/dev/null </dev/null)
}
complete -o bashdefault -o default -F _reconcile reconcile
