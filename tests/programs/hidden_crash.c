/* Crashes on a first byte past 'm', in a way that the usual launch does not show. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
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
