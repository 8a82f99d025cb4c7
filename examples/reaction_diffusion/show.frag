#version 330 core
// The second chemical as a glossy relief, with its shadow on dark water.
uniform sampler2D chemicals;
uniform vec2 iResolution;
uniform vec3 colour;
in vec2 v_texcoord;
out vec4 pixel;

float height(float dx, float dy) {
    return texture(chemicals, v_texcoord + vec2(dx, dy) / iResolution).y;
}

void main() {
    vec3 normal = normalize(vec3(height(-1, 0) - height(1, 0), height(0, -1) - height(0, 1), 0.16));
    vec3 light = normalize(vec3(-0.5, 0.6, 0.7));
    float gloss = pow(max(reflect(-light, normal).z, 0.0), 20.0);
    vec3 coral = colour * (0.2 + 0.9 * max(dot(normal, light), 0.0)) + 0.45 * gloss;
    vec3 water = mix(vec3(0.02, 0.07, 0.14), vec3(0.03, 0.2, 0.27), v_texcoord.y);
    water *= 1.0 - 0.8 * smoothstep(0.0, 0.25, height(-3, 3));
    pixel = vec4(mix(water, coral, smoothstep(0.13, 0.2, height(0, 0))), 1.0);
}
