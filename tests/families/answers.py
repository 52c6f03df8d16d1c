"""Question answering by the rules of transformers 4.57's pipeline, which transformers 5 no longer has."""

import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

LONGEST_ANSWER = 15
CANDIDATES = 12


class Answerer:
    def __init__(self, model, window=384, overlap=128):
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.model = AutoModelForQuestionAnswering.from_pretrained(model, dtype=torch.float32)
        self.window, self.overlap = window, overlap

    def __call__(self, question, context):
        pair = self.tokenizer(question, context, return_tensors="pt", verbose=False)
        merged = {}
        for window in self.windows(pair):
            for score, start, end in self.best_spans(pair, *window):
                first = {"answer": context[start:end], "start": start, "end": end, "score": 0}
                merged.setdefault(first["answer"].lower(), first)["score"] += score
        return max(merged.values(), key=lambda answer: answer["score"])

    def windows(self, pair):
        """The tokens of each window, and which of them are context.

        tokenizers 0.23 cannot be asked for these: its overflow ends after the context's first max_length tokens."""
        is_context = torch.tensor([sequence == 1 for sequence in pair.sequence_ids()])
        context, frame = is_context.nonzero()[:, 0], (~is_context).nonzero()[:, 0]
        room = self.window - len(frame)
        for start in range(0, max(len(context) - self.overlap, 1), room - self.overlap):
            tokens = torch.cat([frame, context[start : start + room]]).sort().values
            yield tokens, is_context[tokens]

    @torch.inference_mode()
    def best_spans(self, pair, tokens, is_context):
        output = self.model(**{name: values[:, tokens] for name, values in pair.items()})
        # The first token takes part in the softmax, but is never the answer.
        ignored = ~is_context & (tokens > 0)
        starts, ends = (
            logits[0].masked_fill(ignored, -torch.inf).softmax(0) * is_context
            for logits in (output.start_logits, output.end_logits)
        )
        scores = starts.outer(ends).triu().tril(LONGEST_ANSWER - 1)
        words, offsets = pair.word_ids(), pair.encodings[0].offsets
        context = tokens[is_context].tolist()
        for score, index in zip(*scores.flatten().topk(CANDIDATES), strict=True):
            chosen_words = [words[tokens[chosen]] for chosen in divmod(int(index), len(tokens))]
            first, last = ([offsets[token] for token in context if words[token] == word] for word in chosen_words)
            if score > 0:
                yield float(score), first[0][0], last[-1][1]
