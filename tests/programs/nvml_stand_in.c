/* Stands in for NVIDIA's management library. It has three cards, whose devices are numbered in reverse. */

#include <stdio.h>

enum { SUCCESS = 0, CARDS = 3 };

static unsigned indices[CARDS] = {0, 1, 2};

int nvmlInit_v2(void) { return SUCCESS; }

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = CARDS;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned **card) {
    *card = &indices[index];
    return SUCCESS;
}

int nvmlDeviceGetMinorNumber(const unsigned *card, unsigned *minor) {
    *minor = CARDS - 1 - *card;
    return SUCCESS;
}

int nvmlDeviceGetName(const unsigned *card, char *name, unsigned size) {
    snprintf(name, size, "Stand-in %u", *card);
    return SUCCESS;
}

int nvmlDeviceGetUUID(const unsigned *card, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-0000000%u", *card);
    return SUCCESS;
}
