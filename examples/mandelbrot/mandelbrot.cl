// The steps that each point takes to escape, up to `limit`.
kernel void mandelbrot(global int *counts, int width, int height, int limit) {
    int x = get_global_id(0), y = get_global_id(1), n = 0;
    float cr = -2.1f + 2.8f * x / width, ci = -1.4f + 2.8f * y / height, zr = 0, zi = 0;
    for (; n < limit && zr * zr + zi * zi <= 4; n++) {
        float next = zr * zr - zi * zi + cr;
        zi = 2 * zr * zi + ci;
        zr = next;
    }
    counts[y * width + x] = n;
}

// The same for a small window, at most `steps` steps at a time.
kernel void zoom(global double2 *z, global int *counts, global uchar *finished, double2 centre,
                 double span, int steps) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    int2 size = (int2)(get_global_size(0), get_global_size(1));
    int i = at.y * size.x + at.x, n = 0;
    if (finished[i]) return;
    double2 c = centre + span * convert_double2(at - size / 2) / size.x, own = z[i];
    for (; n < steps && dot(own, own) <= 4; n++)
        own = (double2)(own.x * own.x - own.y * own.y, 2 * own.x * own.y) + c;
    z[i] = own;
    counts[i] += n;
    finished[i] = dot(own, own) > 4;
}
