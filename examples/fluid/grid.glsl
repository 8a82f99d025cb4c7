// The texel that is dx and dy from this one, or the one at the edge.
vec4 near(sampler2D field, int dx, int dy) {
    ivec2 at = ivec2(gl_FragCoord.xy) + ivec2(dx, dy);
    return texelFetch(field, clamp(at, ivec2(0), textureSize(field, 0) - 1), 0);
}
