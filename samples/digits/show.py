"""Draws the sample's images, with the digit that the network reads under each.

python samples/digits/show.py inputs.npz outputs.npz
"""

import sys

import numpy as np

SHADES = np.array(list(" .:*#"))


def main(inputs: str, outputs: str) -> None:
    images, probabilities = np.load(inputs)["image"][:, 0], np.load(outputs)["probabilities"]
    levels = np.rint((images - images.min()) / np.ptp(images) * (len(SHADES) - 1)).astype(int)
    for rows in SHADES[levels].transpose(1, 0, 2):
        print("".join("".join(row) for row in rows))
    print("".join(f"{row.argmax():^8}" for row in probabilities))
    print("".join(f"{row.max():^8.1%}" for row in probabilities))


if __name__ == "__main__":
    main(*sys.argv[1:])
