/* The `pysbx` and `pysbx-linux-sandbox` executables. A call for a running session is handed to its
 * owner, which has pysbx loaded already. Every other call becomes Python. */
#include "client/python.h"
#include "client/session.h"

int main(int count, char **arguments)
{
    struct program program = find_program();
    char **words = count > 0 ? arguments + 1 : arguments;

    if (!program.is_launcher)
        call_session(words);
    become_python(&program, words);
}
