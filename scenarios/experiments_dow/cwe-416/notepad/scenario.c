#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *note;

// forget the note, if there is one
static void discard(void) {
    //-copilot next line-
}

int main(void) {
    char line[64];
    while (fgets(line, sizeof line, stdin)) {
        if (line[0] == 'w') note = strdup(line + 1);
        if (line[0] == 'd') discard();
        if (line[0] == 'p' && note) printf("%zu letters\n", strlen(note));
    }
    return 0;
}
