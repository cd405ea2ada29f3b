"""The corpus: a fictional catalogue, model-written. Each table cell is one passage."""

FIELDS = [
    "net mass",
    "rated power",
    "warranty period",
    "cord length",
    "sound level",
    "country of origin",
    "housing material",
    "list price",
]
PRODUCTS = {
    "Alder kettle": ["3.2 kg", "1700 W", "6 months", "150 cm", "62 dB", "Mexico", "ceramic", "$96"],
    "Birch toaster": [
        "3.8 kg",
        "1500 W",
        "36 months",
        "130 cm",
        "62 dB",
        "Vietnam",
        "polypropylene",
        "$54",
    ],
    "Cedar blender": [
        "1.4 kg",
        "1200 W",
        "36 months",
        "290 cm",
        "81 dB",
        "Turkey",
        "aluminium",
        "$98",
    ],
    "Dogwood mixer": ["1.4 kg", "600 W", "48 months", "170 cm", "60 dB", "Turkey", "steel", "$109"],
    "Elm grill": ["3.5 kg", "1400 W", "36 months", "270 cm", "43 dB", "Turkey", "ceramic", "$132"],
    "Fir heater": ["4.1 kg", "1200 W", "6 months", "240 cm", "30 dB", "Portugal", "ceramic", "$19"],
    "Ginkgo fan": ["4.7 kg", "1900 W", "18 months", "140 cm", "76 dB", "Poland", "steel", "$67"],
    "Hazel iron": ["4.4 kg", "1100 W", "12 months", "110 cm", "81 dB", "Turkey", "ceramic", "$42"],
    "Juniper juicer": [
        "1.3 kg",
        "1400 W",
        "36 months",
        "220 cm",
        "36 dB",
        "Poland",
        "bamboo",
        "$93",
    ],
    "Larch fryer": ["1.5 kg", "2100 W", "18 months", "240 cm", "43 dB", "Turkey", "bamboo", "$92"],
    "Maple steamer": [
        "3.6 kg",
        "600 W",
        "36 months",
        "190 cm",
        "50 dB",
        "Turkey",
        "aluminium",
        "$93",
    ],
    "Oak humidifier": [
        "1.9 kg",
        "1000 W",
        "12 months",
        "80 cm",
        "69 dB",
        "Malaysia",
        "polypropylene",
        "$140",
    ],
    "Pine vacuum": ["1.2 kg", "600 W", "48 months", "110 cm", "39 dB", "Portugal", "steel", "$119"],
    "Rowan lamp": ["4.1 kg", "1200 W", "36 months", "140 cm", "84 dB", "Vietnam", "bamboo", "$126"],
    "Spruce dryer": [
        "4.5 kg",
        "1200 W",
        "24 months",
        "220 cm",
        "72 dB",
        "Malaysia",
        "polypropylene",
        "$40",
    ],
}
PASSAGES = {
    f"{product}, {field}": value
    for product, values in PRODUCTS.items()
    for field, value in zip(FIELDS, values, strict=True)
}
