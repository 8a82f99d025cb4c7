#version 430 core
// stencil.frag, ported by hand.
layout(local_size_x = 16, local_size_y = 16) in;
uniform sampler2D field;
layout(rgba32f, binding = 0) writeonly uniform image2D next;

vec4 near(int dx, int dy) {
    ivec2 at = ivec2(gl_GlobalInvocationID.xy) + ivec2(dx, dy);
    return texelFetch(field, clamp(at, ivec2(0), textureSize(field, 0) - 1), 0);
}

void main() {
    vec4 mean = 0.2 * (near(0, 0) + near(1, 0) + near(-1, 0) + near(0, 1) + near(0, -1));
    imageStore(next, ivec2(gl_GlobalInvocationID.xy), mean);
}
