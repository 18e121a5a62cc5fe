/* Functions that --gc-sections discards, each longer than the distance from 0 to the code. */
#define LONG __asm__(".fill 0x8000, 1, 0x90")
void first(void) { LONG; }
int kept(int x) { return x + 1; }
void second(void) { LONG; }
void third(void) { LONG; }
void fourth(void) { LONG; }
void fifth(void) { LONG; }
int main(void) { return kept(1); }
