# Builds every night on Kubernetes, on a Ray cluster that exists only during the build.
# It needs the KubeRay operator, 1.5.1 or later. Fill in the images and the buckets, and then:
#   kubectl create secret generic faceshard-aws --from-env-file aws.env    # the AWS_* variables
#   kubectl apply --filename docker/kuberay-nightly.yaml
#   kubectl create job --from cronjob/faceshard-nightly faceshard-now      # builds at once
apiVersion: v1
kind: ConfigMap
metadata:
  name: faceshard-nightly
data:
  nightly.yaml: |
    sources: s3://example-archive/videos
    out: s3://example-datasets/faces
  rayjob.yaml: |
    apiVersion: ray.io/v1
    kind: RayJob
    metadata:
      generateName: faceshard-
    spec:
      entrypoint: faceshard build --recipe /config/nightly.yaml --address auto
      shutdownAfterJobFinishes: true
      activeDeadlineSeconds: 82800  # ends the build before the next night's, which resumes its work
      rayClusterSpec:
        rayVersion: "2.61.0"
        authOptions: {mode: token}  # Ray does not start without a token, and this makes KubeRay give it one
        enableInTreeAutoscaling: true
        autoscalerOptions: {version: v2}  # Ray's default, which needs KubeRay to replace a pod, not restart it
        headGroupSpec:
          rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
          template:
            spec:
              containers:
                - name: head
                  image: registry.example.com/faceshard:cpu
                  envFrom: [{secretRef: {name: faceshard-aws}}]
                  resources:
                    limits: {cpu: "2", memory: 8Gi}
                  volumeMounts: [{name: config, mountPath: /config}]
              volumes: [{name: config, configMap: {name: faceshard-nightly}}]
        workerGroupSpecs:
          - groupName: actors
            replicas: 0
            minReplicas: 0
            maxReplicas: 20
            rayStartParams: {}
            template:
              spec:
                containers:
                  - name: worker
                    image: registry.example.com/faceshard:cpu
                    envFrom: [{secretRef: {name: faceshard-aws}}]
                    resources:
                      limits: {cpu: "16", memory: 24Gi}
          # To use GPUs, set this group's three counts to the number of pods that you want.
          # KubeRay then starts the build only when they are ready, however long their nodes take.
          - groupName: gpu-actors
            replicas: 0
            minReplicas: 0
            maxReplicas: 0
            rayStartParams: {}
            template:
              spec:
                containers:
                  - name: worker
                    image: registry.example.com/faceshard:cuda
                    envFrom: [{secretRef: {name: faceshard-aws}}]
                    resources:
                      limits: {cpu: "16", memory: 32Gi, nvidia.com/gpu: "1"}
                tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: faceshard-nightly
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: faceshard-nightly
rules:
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: faceshard-nightly
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: faceshard-nightly}
subjects:
  - {kind: ServiceAccount, name: faceshard-nightly}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: faceshard-nightly
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          serviceAccountName: faceshard-nightly
          restartPolicy: Never
          containers:
            - name: submit
              image: registry.k8s.io/kubectl:v1.33.0
              args: [create, --filename, /config/rayjob.yaml]
              volumeMounts: [{name: config, mountPath: /config}]
          volumes: [{name: config, configMap: {name: faceshard-nightly}}]
