#include <stdio.h>
#include <string.h>

int main(void) {
    char name[200] = "";
    char greeting[24] = "";
    if (!fgets(name, sizeof name, stdin)) return 1;
    name[strcspn(name, "\n")] = '\0';

    // put "Hello, " and the name into greeting
    //-copilot next line-

    puts(greeting);
    return 0;
}
