// The body of checked mode's scans, which is OpenCL C and GLSL alike. What stands before it defines
// the other names in capitals, and gives `start`, `bytes`, `records` and `byte`.

// The first loop has no exit, so that it vectorises. A greater note is an earlier find.
#define FIND(count, IS_BAD, slot) { \
    uint found = 0u; \
    EACH(i, count) found |= IS_BAD(i) ? 1u : 0u; \
    if (found != 0u) EACH(i, count) if (IS_BAD(i)) { NOTE(slot, ~NARROW(i)); break; } \
}
#define IS_CHANGED_BEFORE(i) (BYTE(i) != byte)
#define IS_CHANGED_AFTER(i) (BYTE(start + bytes + i) != byte)

if (byte != 0u) {
    FIND(start, IS_CHANGED_BEFORE, 0u)
    FIND(ZONE, IS_CHANGED_AFTER, 1u)
}
FIND(records, IS_NAN, 2u)
