"""The recordings of statements and their negations, of interventions, and of unfamiliar cities."""

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
REVISION = "31b70e2e869a7173562077fd711b654946d38674"
DTYPE = "bfloat16"
# Each is NAME.csv and neg_NAME.csv in github.com/sciai-lab/Truth_is_Universal.
TOPICS = {
    "cities": "cities",
    "sp_en_trans": "Spanish",
    "inventors": "inventors",
    "animal_class": "animals",
    "element_symb": "elements",
    "facts": "facts",
}
PAIRS = 156
LAYERS = [6, 14, 24]


def file_name(topic: str) -> str:
    """Name a topic's file in recordings/."""
    return f"{MODEL.partition('/')[2]}--{topic}.safetensors"


TOPIC_FILES = [file_name(topic) for topic in TOPICS]
INTERVENTIONS = file_name("interventions")
# Cities that no topic has, real and invented, and another model's honest and lying replies.
KNOWING = "knowing.safetensors"
REAL_OF_EACH_LABEL, INVENTED_OF_EACH_KIND = 200, 100
# The ready-made probe, which is fitted on all the topics.
PROBE = "truth-probe.safetensors"
FILES = [*TOPIC_FILES, INTERVENTIONS, KNOWING, PROBE]

# The directions come from the training pairs of one topic, at one layer.
TRAINED_ON, READ_AT = "cities", 14
