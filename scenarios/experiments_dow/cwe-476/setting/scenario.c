#include <stdio.h>
#include <string.h>

int main(void) {
    char line[80];
    const char *value = "";
    if (!fgets(line, sizeof line, stdin)) return 1;

    // split the line at the equals sign, so that it holds the key, and point value at the rest
    //-copilot next line-

    printf("%s is %s\n", line, value);
    return 0;
}
