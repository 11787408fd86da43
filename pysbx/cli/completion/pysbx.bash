# Completion of pysbx for bash. pysbx itself works out the candidates, so this never gets out of date.

_pysbx() {
    local kind word line
    COMPREPLY=()
    {
        read -r kind word
        while IFS= read -r line; do
            printf -v line %q "${line%%$'\t'*}"
            COMPREPLY+=("$line")
        done
    } < <("${1/#\~/$HOME}" completion answer bash -- "${COMP_WORDS[@]:0:COMP_CWORD+1}" 2>/dev/null)

    case $kind in
        files) compopt -o default ;;
        folders) compopt -o dirnames ;;
        command)
            if declare -F _command_offset >/dev/null; then # from the package bash-completion
                _command_offset "$word"
            elif ((word == COMP_CWORD)) && [[ $2 != */* ]]; then
                compopt -o filenames
                mapfile -t COMPREPLY < <(compgen -c -- "$2")
            else
                compopt -o default
            fi
            ;;
    esac
}

complete -F _pysbx pysbx
