"""Embeds a few passages, finds those nearest to a question, and reranks them, with the openai client."""

import argparse
from pathlib import Path
from typing import Any

from openai import OpenAI


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("--embedder", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--reranker", default="http://127.0.0.1:8001/v1")
    arguments = parser.parse_args()
    embedder = OpenAI(base_url=arguments.embedder, api_key="unused")
    reranker = OpenAI(base_url=arguments.reranker, api_key="unused")
    passages = Path(__file__).with_name("passages.txt").read_text().splitlines()

    model = embedder.models.list().data[0].id
    index = embedder.embeddings.create(model=model, input=passages).data
    question = embedder.embeddings.create(model=model, input=arguments.question).data[0].embedding

    # This model's vectors have length 1, so the dot product is the cosine.
    index.sort(
        key=lambda item: sum(a * b for a, b in zip(item.embedding, question, strict=True)), reverse=True
    )
    candidates = [passages[item.index] for item in index[:4]]

    # OpenAI has no route for reranking, but its client can call any path.
    body = {"query": arguments.question, "documents": candidates, "top_n": 2}
    ranking: Any = reranker.post("/rerank", body=body, cast_to=object)
    for result in ranking["results"]:
        print(f"{result['relevance_score']:6.2f}  {result['document']['text']}")


if __name__ == "__main__":
    main()
