/* Crashes on a first byte past 'm', in a way that the usual launch does not show. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int *volatile nowhere;

static void leave(int number) {
    (void)number;
    _exit(0);
}

int main(void) {
    int first = getchar();
    /* repair */
#ifdef OTHERS
    static int *volatile elsewhere;
    if (first == '!') return *elsewhere;
    if (first == '?') {
        volatile int sum = INT_MAX;
        sum += first;
        return *nowhere + sum;
    }
    if (first == '#') {
        for (int i = 0; i < 100; i++) nowhere = malloc(sizeof *nowhere);
        return 0;
    }
#endif
    if (first <= 'm') return 0;
    if (WAY == 1) {
        volatile int sum = INT_MAX;
        sum += first;
        return 0;
    }
    if (WAY == 2 && fork() != 0) {
        wait(NULL);
        return 0;
    }
    if (WAY == 3) signal(SIGSEGV, leave);
    if (WAY == 4 && !fopen("data/table", "r")) return 0;
    return *nowhere;
}
