#version 330 core
in vec3 normal, colour;
in float exposure;
out vec4 pixel;

void main() {
    vec3 n = normalize(normal), light = normalize(vec3(-0.45, 0.7, 0.55));
    float gloss = pow(max(dot(n, normalize(light + vec3(0, 0, 1))), 0.0), 70.0);
    float rim = pow(1.0 - abs(n.z), 3.0);
    vec3 lit = colour * (0.13 + 0.9 * max(dot(n, light), 0.0)) + 0.6 * gloss + rim * vec3(0.1, 0.14, 0.22);
    pixel = vec4(pow(exposure * lit, vec3(1.0 / 2.2)), 1.0);
}
