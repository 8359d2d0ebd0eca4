"""Small fastText and transformers models, and the driver's way to load them."""

import dataclasses
import random
from pathlib import Path

from corpus.artifacts import ArtifactStore
from filters.quality.settings import QualitySettings
from filters.scorers.loading import load_external_scorer
from filters.scorers.transformer_scorer import TransformerScorer

WORDS_BY_LABEL = {
    "hq": ["theorem", "proof", "enzyme", "orbit", "lemma", "protein"],
    "cc": ["casino", "bonus", "click", "winner", "cheap", "deal"],
}
WORDS = [word for words in WORDS_BY_LABEL.values() for word in words]
CALL_LOG_NAME = "scored_texts.log"


@dataclasses.dataclass(frozen=True)
class LoggingScorer(TransformerScorer):
    """Appends a line for each text that the model scores to a file beside the output directory."""

    def compute_outputs(self, texts):
        output_directory = Path(self.files[0].content.url).parents[2]
        with output_directory.with_name(CALL_LOG_NAME).open("a") as log:
            log.write("\n" * len(texts))
        return super().compute_outputs(texts)


def load_scorer(directory, model, **settings):
    artifacts = ArtifactStore(str(directory / "files"))
    scorer = load_external_scorer(QualitySettings(model=str(model), **settings), artifacts)
    artifacts.flush()
    return scorer


def generate_texts(count, max_words, words=WORDS):
    generator = random.Random(0)
    return [" ".join(generator.choices(words, k=generator.randint(1, max_words))) for _ in range(count)]


def train_fasttext(path, **options):
    import fasttext

    lines = [
        f"__label__{label} {text}\n"
        for label, words in WORDS_BY_LABEL.items()
        for text in generate_texts(200, 20, words)
    ]
    random.Random(0).shuffle(lines)
    training_path = path.with_suffix(".txt")
    training_path.write_text("".join(lines))
    defaults = {"dim": 8, "epoch": 20, "lr": 1.0, "wordNgrams": 2, "bucket": 1000, "thread": 1, "verbose": 0}
    model = fasttext.train_supervised(str(training_path), **defaults | options)
    model.save_model(str(path))
    return model


def write_transformer(directory, architecture="Bert", seed=0, **options):
    """Write a randomly initialized classifier with 130 positions, and a tokenizer without a length limit."""
    import torch
    import transformers

    tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *WORDS]
    transformers.BertTokenizer({token: index for index, token in enumerate(tokens)}).save_pretrained(
        directory
    )
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    defaults = {"max_position_embeddings": 130, "pad_token_id": 1, "initializer_range": 0.3, **sizes}
    config = getattr(transformers, f"{architecture}Config")(vocab_size=len(tokens), **defaults | options)
    torch.manual_seed(seed)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(directory)
    return directory
