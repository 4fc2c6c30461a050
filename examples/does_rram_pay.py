"""Does RRAM pay for MobileNet v2 at the edge?"""

import npulab

for objective in ("latency", "energy", "edp"):
    found = npulab.explore("mobilenet_v2", scenario="edge", overrides={"objective": objective})
    print(found.summary["verdict"])

# The winner is an ordinary chip. Which layers does it put on the crossbars?
layers = npulab.run("mobilenet_v2", chip=found.chip).layers
print(layers.filter(side="rram").select("layer", "kind", "tiles", "latency_ns", "energy_nj"))
