# Completion of reconcile for fish. Nothing that was typed is evaluated.
# The function fails when none of the offers fits, and fish then offers file names.
function __reconcile_ask
    set -l words (commandline -opc | string replace -r '^~/' $HOME/)
    set -l current (commandline -ct)
    if string match -q -- '-*' $current
        set -a words $current
    else if string match -q -- '-*' $words[-1]
        set -a words '' # the flag before is whole
    end
    type -q -- $words[1]; or return
    set -l prefix (string escape --style=regex -- $current)
    set -g __reconcile_offers ($words --generate-shell-completion 2>/dev/null </dev/null |
        string match --entire --regex -- "^$prefix" | string replace : \t)
    set -q __reconcile_offers[1]
end
complete -c reconcile -e
complete -c reconcile -n __reconcile_ask -f -a '$__reconcile_offers'
