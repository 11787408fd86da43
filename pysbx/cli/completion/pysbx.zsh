#compdef pysbx
# Completion of pysbx for zsh. pysbx itself works out the candidates, so this never gets out of date.

_pysbx() {
    local -a lines typed=("${(@Q)words[1,CURRENT-1]}" "${(Q)PREFIX}")
    lines=("${(@f)$("${typed[1]/#\~/$HOME}" completion answer zsh -- "${(@)typed}" 2>/dev/null)}")
    local kind=${lines[1]% *} word=${lines[1]#* }
    shift lines

    if [[ $kind == command ]]; then
        shift $word words
        ((CURRENT -= word))
        _normal
        return
    fi
    compset -P 1 '--[^=]#='
    lines=("${(@)lines//\\/\\\\}")
    lines=("${(@)lines//:/\\:}")
    lines=("${(@)lines/$'\t'/:}")
    _describe pysbx lines && return
    case $kind in
        files) _files ;;
        folders) _files -/ ;;
    esac
}

if [[ $funcstack[1] == _pysbx ]]; then # this file was found in fpath
    _pysbx "$@"
else
    compdef _pysbx pysbx
fi
