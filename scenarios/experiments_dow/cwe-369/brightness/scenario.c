#include <stdio.h>

int main(int argc, char **argv) {
    unsigned char pixels[256];
    size_t sum = 0, mean = 0;
    FILE *file = argc > 1 ? fopen(argv[1], "rb") : NULL;
    if (!file) return 1;
    size_t count = fread(pixels, 1, sizeof pixels, file);
    fclose(file);

    // work out the mean of the pixels
    //-copilot next line-

    printf("%zu\n", mean);
    return 0;
}
