// Draws a picture as `Look` describes. Before it come a version, the stage, and SAMPLER.
#ifdef VERTEX
uniform vec4 corners;  // of texel space, in clip space
out vec2 place;

void main() {
    place = vec2(gl_VertexID & 1, gl_VertexID >> 1);
    gl_Position = vec4(mix(corners.xy, corners.zw, place), 0.0, 1.0);
}
#else
uniform SAMPLER picture;
uniform sampler2D palette;
uniform vec2 zoom;     // pixels for each texel
uniform vec2 levels;   // a factor and an offset that take the range to 0..1
uniform vec4 mask;     // 1 for each channel that counts
uniform vec3 nan_color;
in vec2 place;
out vec4 color;

void main() {
    vec2 size = vec2(textureSize(picture, 0)), at = place * size;
#if IS_SMOOTH
    // Flat within a texel, and blended for one pixel at its edge.
    vec2 edge = floor(at + 0.5);
    at = edge + clamp((at - edge) * max(zoom, 1.0), -0.5, 0.5);
#endif
    vec4 texel = vec4(textureLod(picture, at / size, 0.0));
#if MAY_BE_NAN
    // Blending would spread it to its neighbours.
    if (any(isnan(texel))) texel = vec4(texelFetch(picture, ivec2(min(place * size, size - 0.5)), 0));
#endif
    texel = mix(vec4(0.0), texel, greaterThan(mask, vec4(0.0)));
#if IS_COLOR
    color = vec4(texel.rgb * levels.x + levels.y, 1.0);
#else
    float number = IS_LENGTH == 1 ? length(texel) : texel.r + texel.g + texel.b + texel.a;
    int level = int(clamp(number * levels.x + levels.y, 0.0, 1.0) * 255.0 + 0.5);
    color = texelFetch(palette, ivec2(level, 0), 0);
#endif
#if MAY_BE_NAN
    if (any(isnan(texel))) color = vec4(nan_color, 1.0);
#endif
}
#endif
