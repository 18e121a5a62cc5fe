/* One failure of each kind, chosen by the first byte. Each prints the values that it fails with,
 * so that a test can compare a diagnosis with the program's own account. */
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))

static unsigned char input[64];
static size_t position;

APART static unsigned next_short(void) {
    unsigned value = input[position] | input[position + 1] << 8;
    position += 2;
    return value;
}

struct image { unsigned width, height; uint16_t size; char *pixels; };

APART static void fill(struct image *image) {
    for (unsigned y = 0; y < image->height; y++) /* loop */
        image->pixels[y * image->width] = 1; /* fill */
}

APART static void narrowed(void) {
    struct image image;
    image.width = next_short(); /* read width */
    image.height = next_short();
    image.size = image.width * image.height; /* narrow */
    image.pixels = malloc(image.size); /* allocate pixels */
    printf("%u %u %u\n", image.width * image.height, image.size, image.width);
    fill(&image);
}

APART static void wrapped(void) {
    unsigned count = next_short() << 16;
    unsigned size = count * 4 + 8; /* wrap */
    int *numbers = malloc(size);
    printf("%lu %u\n", 4ul * count, size);
    for (unsigned i = 0; i < count; i++) /* count */
        numbers[i] = i; /* number */
    printf("%d\n", numbers[0]);
}

static int table[10];

APART static void indexed(void) {
    int index = next_short(); /* read index */
    printf("%d\n", index);
    if (index > 10) /* check index */
        return;
    table[index] = 1; /* index */
    printf("%d\n", table[1]);
}

APART static void copied(void) {
    char name[16];
    size_t length = next_short(); /* read length */
    printf("%zu\n", length);
    memcpy(name, input, length); /* copy */
    puts(name);
}

struct entry { int key; int *value; };
static struct entry entries[2];

APART static struct entry *find(int key) {
    if (key >= 2) /* check key */
        return NULL; /* not found */
    return &entries[key];
}

APART static void missing(void) {
    int key = next_short();
    printf("%d\n", key);
    struct entry *entry = find(key); /* find */
    printf("%p\n", (void *)entry->value); /* use entry */
}

APART static int value_of(struct entry *entry) { return *entry->value; /* use value */ }

APART static void unset(void) {
    struct entry *entry = calloc(1, sizeof *entry); /* clear */
    if (next_short() == 1)
        entry->value = table;
    printf("%d\n", value_of(entry));
}

struct stack { long *slots; size_t size; };

APART static void grow(struct stack *stack) {
    stack->size *= 64;
    stack->slots = realloc(stack->slots, stack->size); /* move */
}

APART static void stale(struct stack *stack) {
    long *slots = stack->slots; /* keep */
    printf("%zu\n", stack->size);
    grow(stack); /* grow */
    slots[2] = 7; /* use slots */
    printf("%ld\n", stack->slots[2]);
}

APART static void close_entry(struct entry *entry) { free(entry->value); /* free */ }

APART static void twice(void) {
    entries[0].value = malloc(12); /* store value */
    close_entry(entries); /* close */
    close_entry(entries);
}

APART static void divided(void) {
    int total = next_short();
    int parts = next_short() - 3; /* parts */
    printf("%d\n", total);
    printf("%d\n", total / parts); /* divide */
}

APART static int fits(int used, int limit) { return used < limit; /* fits */ }

APART static void asserted(void) {
    int used = next_short(); /* read used */
    int limit = next_short();
    printf("%d %d\n", used, limit);
    assert(fits(used, limit)); /* assert */
}

struct value { int is_text; union { long number; char *text; } as; };

APART static int first_letter(struct value *value) { return value->as.text[0]; /* letter */ }

APART static void confused(void) {
    struct value *value = malloc(sizeof *value);
    value->as.number = next_short() * 32L; /* store number */
    printf("%#lx\n", value->as.number);
    printf("%d\n", first_letter(value));
}

static char *cursor;

APART static void *take(size_t size) {
    char *block = cursor;
    cursor += (size + 7) & ~7ul;
    return block;
}

APART static void pooled(void) {
    cursor = malloc(4096);
    size_t length = next_short();
    char *text = take(length); /* take */
    struct entry *entry = take(sizeof *entry);
    entry->value = table;
    printf("%zu\n", length);
    memset(text, 'a', length + 16); /* overrun */
    printf("%d\n", value_of(entry));
}

APART static int nest(int depth, int limit) {
    volatile char frame[8192];
    frame[0] = depth;
    if (depth > limit) /* check depth */
        return 0;
    return nest(depth + 4, limit) + frame[0]; /* nest */
}

APART static void overflowed(void) {
    int factor = next_short(); /* read factor */
    printf("%d\n", factor);
    printf("%d\n", factor * factor); /* square */
}

APART static void uninitialised(void) {
    struct entry *entry = malloc(sizeof *entry); /* allocate entry */
    if (next_short() == 1)
        entry->key = 1;
    close_entry(entries);
    if (entry->key > 5) /* use key */
        puts("large");
}

APART static int is_small(int number) { return number <= 10; /* small */ }

APART static void reloaded(void) {
    if (input[1] > 10) /* check byte */
        return;
    table[input[1]] = 1;
    printf("%d\n", table[1]);
}

APART static void asked(FILE *file) {
    int index;
    rewind(file);
    if (fread(&index, sizeof index, 1, file) != 1) /* read field */
        return;
    index >>= 8;
    if (is_small(index))
        table[index] = 1;
    printf("%d\n", table[1]);
}

APART static void searched(void) {
    char *colon = strchr((char *)input, ':'); /* search */
    *colon = 0;
}

static struct entry spare[8];
static size_t spare_count;

APART static struct entry *take_entries(size_t count) {
    struct entry *first = &spare[spare_count];
    spare_count += count;
    return first;
}

APART static void counted(void) {
    struct entry *entry = take_entries(1);
    entry->value = NULL; /* store nothing */
    fflush(stdout); /* Without a call between, the optimiser passes a NULL of its own. */
    printf("%d\n", value_of(entry));
}

APART static void smashed(void) {
    char word[8];
    strcpy(word, (char *)input); /* smash */
    puts(word);
}

int main(int count, char **arguments) {
    FILE *file = fopen(arguments[count - 1], "rb");
    setvbuf(stdout, NULL, _IONBF, 0);
    if (!file || fread(input, 1, sizeof input, file) < 3)
        return 1;
    struct stack stack = { malloc(32), 32 }; /* allocate slots */
    switch (input[position++]) {
    case 'n': narrowed(); break;
    case 'w': wrapped(); break;
    case 'i': indexed(); break;
    case 'c': copied(); break;
    case 'm': missing(); break;
    case 'u': unset(); break;
    case 's': stale(&stack); break;
    case 't': twice(); break;
    case 'd': divided(); break;
    case 'a': asserted(); break;
    case 'y': confused(); break;
    case 'p': pooled(); break;
    case 'r': return nest(0, next_short() << 10);
    case 'o': overflowed(); break;
    case 'l': reloaded(); break;
    case 'q': asked(file); break;
    case 'h': searched(); break;
    case 'e': counted(); break;
    case 'k': smashed(); break;
    case 'v': uninitialised(); break;
    }
    return 0;
}
