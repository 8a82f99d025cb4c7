#version 330 core
// Food everywhere, and a spiral of spots that eat it.
uniform vec2 iResolution;
out vec2 amounts;

void main() {
    amounts = vec2(1.0, 0.0);
    for (int i = 0; i < 14; i++) {
        vec2 spot = iResolution * (0.5 + 0.105 * sqrt(float(i)) * vec2(cos(2.4 * i), sin(2.4 * i)));
        if (distance(gl_FragCoord.xy, spot) < 5.0) amounts = vec2(0.5, 0.5);
    }
}
